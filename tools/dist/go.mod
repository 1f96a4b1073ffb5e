module github.com/tensormem/tensormem/tools/dist

go 1.26.0

require golang.org/x/mod v0.44.0
