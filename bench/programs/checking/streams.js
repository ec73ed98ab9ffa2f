// Compresses and restores random blocks on Node's thread pool, with timers beside, and checks them.
const assert = require("assert"), crypto = require("crypto"), util = require("util"), zlib = require("zlib");

(async () => {
  for (const end = Date.now() + 2000; Date.now() < end; ) {
    const block = crypto.randomBytes(1 << 19);
    assert(block.equals(await util.promisify(zlib.gunzip)(await util.promisify(zlib.gzip)(block))));
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  console.log("ok");
})();
