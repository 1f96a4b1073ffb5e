package main

func Example() {
	main()
	// Output:
	// [2 4 6]
	// [20 40 60 80 100]
}
