"""Quantised operators. An integer `q` stands for `scale * (q - zero_point)`."""
