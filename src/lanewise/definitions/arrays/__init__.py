"""The parts of an array function's definition: its typed variants, function arguments and tuning."""
