"""How well estimators do on simulations whose truth is known."""
