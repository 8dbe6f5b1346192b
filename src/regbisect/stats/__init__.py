"""Pure, seeded statistics: launches in, a verdict or the next launch out."""
