# The default: every part of TAGC-TREA, in the form that recommends best. Its values are the built-in defaults.
