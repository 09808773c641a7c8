"""What `--data` names, such as a folder, a table or an .npz, as a data set of samples."""
