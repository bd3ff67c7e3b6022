"""A potential as a KIM portable model, which runs the compiled engine without Python."""
