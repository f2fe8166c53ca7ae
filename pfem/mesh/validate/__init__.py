"""What can be wrong with a mesh from a file: flat or tangled cells, and parts that overlap, touch or nearly touch."""
