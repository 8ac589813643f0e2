"""The default call on public tables as users hold them: its gains and its harms."""
