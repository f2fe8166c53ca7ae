"""What is asked of a bar."""


def assert_covers(quantity, truth, widest=0.02):
    """It holds the truth, and is at most this share of it."""
    assert abs(quantity.mean - truth) <= 1.96 * quantity.std + 1e-11 * abs(truth), (quantity, truth)
    assert 1.96 * quantity.std <= widest * abs(truth), (quantity, truth)
