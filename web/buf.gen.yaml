# Only the messages that a device reads or writes. Run `make stubs` in the folder above.
version: v2
clean: true
plugins:
  - local: web/node_modules/.bin/protoc-gen-es
    out: web/src/generated
    opt: [target=ts, import_extension=js]
inputs:
  - directory: proto
    types: [veilmatch.v1.SealedSample, veilmatch.v1.ShareKey, veilmatch.v1.Signed]
