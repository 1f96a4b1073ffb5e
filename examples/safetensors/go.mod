module github.com/tensormem/tensormem/examples/safetensors

go 1.26.0

require (
	github.com/dustin/go-humanize v1.1.0
	github.com/nlpodyssey/safetensors v0.0.0-20250209183917-bfb01cc25f7c
	github.com/tensormem/tensormem v0.1.0
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/ebitengine/purego v0.11.3 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/tensormem/tensormem => ../..
