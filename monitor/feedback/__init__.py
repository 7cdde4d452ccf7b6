"""What people and other evaluators say of a run, from the API or an OTLP event, until it is attached to that run."""
