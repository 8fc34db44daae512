"""Rules that follow blocked ports to the link that they wait for."""
