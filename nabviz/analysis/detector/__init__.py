"""Nab's two detectors: each pixel's figures, and electron–proton pairs."""
