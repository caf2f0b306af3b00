"""`satseg inspect`: what a data set holds, and what in it will hurt."""
