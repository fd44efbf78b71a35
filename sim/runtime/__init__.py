"""The simulation loop, the deployment that it drives, and the actors around them."""
