FOREIGN = ("brax", "mjx")
