"""From Relay to an image. Each stage is a package that imports only from those before it:

    analysis -> passes -> layout -> fusion -> plan -> kernels -> emit

`pipeline.py` lists the passes on Relay, and `driver.py` runs all of the stages.
"""
