# The items with the most users, for everybody.
model:
  form: popularity
