"""From what each side holds to the steps that make them equal."""
