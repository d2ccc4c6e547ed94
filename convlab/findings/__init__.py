"""What the judge and the diagnosis find, as data, and the sentences that are made from it last."""
