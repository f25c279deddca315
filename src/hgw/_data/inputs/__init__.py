"""What users hand over, checked: arguments, containers, expression, labels and coordinates."""
