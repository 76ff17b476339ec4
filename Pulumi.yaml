name: steadyvm-demo
description: The program that `npm start` runs
runtime: nodejs
main: examples/demo/index.ts
