/** The state machine's WebAssembly in base64, which `build` writes. As a script, it needs nothing of a bundler or a server. */
export declare const CODE: string;
