"""Trade a promoted spec on a broker's paper account. Never real money."""
