//! Many files as one, and windows.
