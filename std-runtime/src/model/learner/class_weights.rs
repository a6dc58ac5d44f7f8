//! A client's class weights, for the learners that take the loss outside the kernel's trainer.

use fedkern::{Result, Samples, Training};

/// The weights that a trainer would use on those samples, which have `inputs` features. It is empty without any.
pub(crate) fn class_weights_of(
    samples: &mut dyn Samples,
    training: &Training,
    inputs: usize,
    outputs: usize,
) -> Result<Vec<f32>> {
    let mut weights = vec![0.0; training.class_weights_len(outputs)];
    let mut features = vec![0.0; inputs];
    let labels = (0..samples.len()).map(|row| {
        let mut label = [0.0];
        samples.read(row, &mut features, &mut label)?;
        Ok(label[0])
    });
    training.find_class_weights(labels, &mut weights)?;
    Ok(weights)
}
