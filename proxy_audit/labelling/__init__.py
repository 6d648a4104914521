"""This package gets costly true returns for some episodes, from a judge function or from people."""
