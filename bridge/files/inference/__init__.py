"""What type a column has, judged from how its values are spelt."""
