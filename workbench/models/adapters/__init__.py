"""Other packages' models behind the interface: one file, and one optional extra, for each."""
