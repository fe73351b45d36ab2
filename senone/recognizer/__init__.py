"""What surrounds the acoustic model: lexicon, HMM, search, scoring and the language side."""
