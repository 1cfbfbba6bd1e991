"""Real llama.cpp on a simulated Radeon, behind a loopback GitHub. docs/architecture.md says what is real."""
