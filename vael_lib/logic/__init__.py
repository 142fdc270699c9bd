"""ProbLog text -> ground formula -> SDD -> decision diagram -> torch circuit.

`program`, `grounding` and `sdd` run in a child process (`worker`), which never imports torch.
"""
