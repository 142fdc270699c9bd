"""VAEL and its baseline. Read `vael.py` and `elbo.py` first: they are the paper."""
