# Build the program first: CGO_ENABLED=0 GOOS=linux go build
FROM scratch
COPY operator /operator
