def gradcheck() -> None:
    """x"""
