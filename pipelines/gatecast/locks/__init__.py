"""Each toolchain's wishes (`NAME.in`) and its pinned versions (`NAME.txt`)."""
