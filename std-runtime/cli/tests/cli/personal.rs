//! Personal layers, fine-tuning and local training.
