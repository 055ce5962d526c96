version: 1
grains:
  rack: 7
