"""What a model needs of a card, from its config and its tensors' sizes."""
