"""Running many coalitions' models on the validation set: the meter that needs torch."""
