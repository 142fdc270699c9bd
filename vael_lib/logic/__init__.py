"""ProbLog text -> ground formula -> SDD -> decision diagram -> torch circuit."""
