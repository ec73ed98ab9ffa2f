// What outlasts a reload. A browser may forbid a file to store anything, and the page then forgets.

/** @type {(store: 'localStorage' | 'sessionStorage', key: string) => unknown} */
export const recall = (store, key) => {
  try {
    return JSON.parse(window[store].getItem(`latchprof ${key}`) ?? 'null');
  } catch {
    return null;
  }
};

/** @type {(store: 'localStorage' | 'sessionStorage', key: string, value: unknown) => void} */
export const remember = (store, key, value) => {
  try {
    window[store].setItem(`latchprof ${key}`, JSON.stringify(value));
  } catch {
    // Nothing else depends on it.
  }
};
