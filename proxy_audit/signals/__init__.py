"""Where returns come from: the sources that users name, and the code that reads them."""
