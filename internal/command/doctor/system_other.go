//go:build !darwin

package doctor

func systemVersion() string { return "" }
