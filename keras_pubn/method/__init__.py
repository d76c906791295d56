"""The method: PUbN and its relatives as risks, and the Keras model that minimises them."""
