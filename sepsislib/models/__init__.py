"""Network training, tree inference, feature groups, recipes, serialization and the shipped model."""
