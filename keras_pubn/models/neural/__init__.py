"""Networks: the one `train_step`, its batches and its epoch loop."""
