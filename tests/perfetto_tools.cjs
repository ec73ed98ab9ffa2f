// Runs Perfetto's own tools, which are built as web workers, under Node.
//   node perfetto_tools.cjs DIRECTORY traceconv          a trace on stdin, and its JSON on stdout
//   node perfetto_tools.cjs DIRECTORY trace_processor    requests on stdin, and replies on stdout
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const [directory, tool] = process.argv.slice(2);
const input = fs.readFileSync(0);

// As much of a worker's globals as the tools use.
const worker = vm.createContext({
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(_method, name) {
      this.response = fs.readFileSync(path.join(directory, path.basename(name)));
    }
    send() {}
  },
  FileReaderSync: class {
    readAsArrayBuffer({ bytes }) {
      return bytes;
    }
  },
  location: { href: "file:///worker.js" },
  console: new console.Console(process.stderr),
  addEventListener() {},
  crypto: globalThis.crypto,
  performance,
  setTimeout,
  TextDecoder,
  URL,
});
vm.runInContext("var self = globalThis", worker);

function start(bundle) {
  vm.runInContext(fs.readFileSync(path.join(directory, bundle), "utf8"), worker);
}

if (tool === "traceconv") {
  worker.postMessage = ({ kind, buffer, status }) => {
    if (kind === "downloadFile") process.stdout.write(Buffer.from(buffer));
    if (kind === "updateStatus") console.error(status);
  };
  start("traceconv_bundle.js");
  const blob = (bytes) => ({ bytes, size: bytes.length, slice: (from, to) => blob(bytes.subarray(from, to)) });
  worker.onmessage({ data: { kind: "ConvertTraceAndDownload", trace: blob(input), format: "json" } });
} else {
  start("engine_bundle.js");
  const port = { postMessage: (bytes) => process.stdout.write(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  // The engine finishes starting in a promise, and takes only arrays of its own realm.
  setTimeout(() => port.onmessage({ data: vm.runInContext("Uint8Array", worker).from(input) }));
}
