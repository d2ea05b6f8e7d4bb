FOREIGN = ("brax", "mjx")


def chosen(system, engine):
    return system.with_engine(engine)
