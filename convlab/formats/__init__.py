"""Files and other tools' formats, in and out."""
