//! Notes on prepared data that trains without an error, but is probably not what the user meant.
